fn main() -> std::process::ExitCode {
    vramgate::__cli()
}
