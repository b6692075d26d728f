//! The variables in which launchers give a process its rank on this machine.

use std::{ffi::CStr, fmt, str::FromStr};

/// Of two that were set equally near to the process, the earlier counts.
pub const RANK_VARS: [&CStr; 8] = [
    c"LOCAL_RANK",
    c"OMPI_COMM_WORLD_LOCAL_RANK",
    c"MV2_COMM_WORLD_LOCAL_RANK",
    // MPICH and Intel MPI.
    c"MPI_LOCALRANKID",
    c"PALS_LOCAL_RANKID",
    c"JSM_NAMESPACE_LOCAL_RANK",
    c"FLUX_TASK_LOCAL_ID",
    c"SLURM_LOCALID",
];

/// The value of each of [`RANK_VARS`].
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(
    not(embedded),
    derive(serde::Serialize, serde::Deserialize),
    serde(from = "Stored", into = "Stored")
)]
pub struct Ranks(pub [Option<u32>; RANK_VARS.len()]);

impl Ranks {
    pub fn local(rank: Option<u32>) -> Self {
        let mut ranks = Self::default();
        ranks.0[0] = rank;
        ranks
    }
}

/// With commas between the values, and nothing for a variable that is not set.
impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|rank| match rank {
            Some(rank) => write!(f, "{rank},"),
            None => f.write_str(","),
        })
    }
}

impl FromStr for Ranks {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let values = Vec::from_iter(text.split_terminator(',').map(|value| value.parse().ok()));
        values.try_into().map(Self).map_err(drop)
    }
}

/// As a recording has them. Format 1 knew only `LOCAL_RANK`.
#[cfg(not(embedded))]
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
enum Stored {
    Local(Option<u32>),
    ByName(std::collections::BTreeMap<String, u32>),
}

#[cfg(not(embedded))]
impl From<Stored> for Ranks {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Local(rank) => Self::local(rank),
            Stored::ByName(ranks) => {
                Self(RANK_VARS.map(|name| ranks.get(&*name.to_string_lossy()).copied()))
            }
        }
    }
}

#[cfg(not(embedded))]
impl From<Ranks> for Stored {
    fn from(ranks: Ranks) -> Self {
        if ranks == Ranks::local(ranks.0[0]) {
            return Self::Local(ranks.0[0]);
        }
        let entry =
            |(name, rank): (&CStr, Option<u32>)| Some((name.to_string_lossy().into_owned(), rank?));
        Self::ByName(
            RANK_VARS
                .into_iter()
                .zip(ranks.0)
                .filter_map(entry)
                .collect(),
        )
    }
}
