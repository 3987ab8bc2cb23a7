//! Where the data is kept, when RabbitMQ's settings have a say in it.

use std::path::{Path, PathBuf, absolute};

use crate::Failure;

/// The container image names this folder itself, because it is where RabbitMQ's data is unless a setting moves it.
const IMAGE_DATA_DIR: &str = "/var/lib/rabbitmq/mnesia/leveret";

/// A folder that one of RabbitMQ's settings names.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) setting: String,
    pub(super) path: PathBuf,
}

#[derive(Default)]
pub(super) struct Placement {
    /// What Leveret's own settings name.
    pub(super) named: Option<PathBuf>,
    /// Where RabbitMQ's settings put all of a node's data.
    pub(super) node: Option<Place>,
    /// Where they put a part of it, such as streams.
    pub(super) parts: Vec<Place>,
}

fn is_inside(path: &Path, folder: &Path) -> bool {
    let resolve = |path: &Path| {
        let path = absolute(path).unwrap_or_else(|_| path.into());
        let resolved = path
            .ancestors()
            .find_map(|ancestor| Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?)));
        resolved.unwrap_or(path)
    };
    resolve(path).starts_with(resolve(folder))
}

impl Placement {
    fn without_rabbitmq(&self) -> PathBuf {
        let usual = || dirs::data_dir().map_or_else(|| "/var/lib/leveret".into(), |folder| folder.join("leveret"));
        self.named.clone().unwrap_or_else(usual)
    }

    pub(super) fn data_dir(&self) -> PathBuf {
        match &self.node {
            Some(node) if self.named.as_ref().is_none_or(|named| named == Path::new(IMAGE_DATA_DIR)) => {
                let usual = self.without_rabbitmq();
                if is_inside(&usual, &node.path) { usual } else { node.path.join("leveret") }
            }
            _ => self.without_rabbitmq(),
        }
    }

    /// Fails unless all data goes where each setting wants its part to go.
    pub(super) fn check(&self) -> Result<(), Failure> {
        let data_dir = self.data_dir();
        let is_with_the_rest = |part: &Place| self.node.as_ref().is_some_and(|node| is_inside(&part.path, &node.path));
        let mut places = self.node.iter().chain(self.parts.iter().filter(|part| !is_with_the_rest(part)));
        if let Some(Place { setting, path }) = places.find(|place| !is_inside(&data_dir, &place.path)) {
            return Err(format!(
                "{setting} puts data in {}, but Leveret keeps all of it in one folder, which is {}. Remove the \
                 setting, or choose a folder inside it with --data-dir or LEVERET_DATA_DIR",
                path.display(),
                data_dir.display()
            )
            .into());
        }
        let earlier = self.without_rabbitmq();
        let has_data = |folder: &Path| folder.join("format").exists();
        match &self.node {
            Some(Place { setting, .. }) if has_data(&earlier) && !has_data(&data_dir) => Err(format!(
                "{setting} puts the data in {}, which has none, while {} has a broker's data. Move that folder \
                 there, or remove the setting",
                data_dir.display(),
                earlier.display()
            )
            .into()),
            _ => Ok(()),
        }
    }
}
