fn main() {
    vramgate::harness()
}
