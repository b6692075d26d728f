//! What the simulated CUDA runtime can disclose about the limits of its own answers.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(
    not(embedded),
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "kebab-case")
)]
pub enum Topic {
    /// It serves this process. It does not know what kernels and NVIDIA's libraries take.
    Started,
    /// The program read a value that was not computed, and got a placeholder.
    Value,
    /// Such a value decided a tensor's size. The subject is the operator.
    Size,
    /// The program called a function that is not simulated, and got an error. The subject is its name.
    Function,
    /// A library was asked how much memory it needs, and none was taken. The subject is the library.
    Workspace,
    /// The process is ending, and had loaded a PyTorch without CUDA.
    CpuBuild,
}

impl Topic {
    pub const ALL: [Self; 6] = [
        Self::Started,
        Self::Value,
        Self::Size,
        Self::Function,
        Self::Workspace,
        Self::CpuBuild,
    ];

    /// As the simulated runtime spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Value => "value",
            Self::Size => "size",
            Self::Function => "function",
            Self::Workspace => "workspace",
            Self::CpuBuild => "cpu-build",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|topic| topic.name() == name)
    }
}
