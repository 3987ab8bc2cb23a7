//! How a command chooses its broker.

use std::path::PathBuf;

use leveret_client::http::Client;

use crate::{Failure, FindDataDir};

/// The flags with which a command chooses its broker.
#[derive(clap::Args)]
pub(crate) struct Remote {
    /// Use the HTTP API at http[s]://USER:PASSWORD@HOST:PORT, not the socket in the data directory
    #[arg(long, global = true, env = "LEVERET_URL", hide_env_values = true)]
    url: Option<String>,
    /// The authorities to trust for an https URL [default: the system's]
    #[arg(long, global = true, env = "LEVERET_CA_FILE", value_name = "FILE")]
    pub(crate) ca_file: Option<PathBuf>,
}

impl Remote {
    pub(crate) fn client(&self, find_data_dir: FindDataDir<'_>) -> Result<Client, Failure> {
        match &self.url {
            Some(url) => Client::remote(url, self.ca_file.as_deref()),
            None => Client::local(find_data_dir()?),
        }
    }
}
