//! Seals what goes into the database, with a key that it never sees.
//!
//! Invariant: a body opens only in the place for which it was sealed, so no one can move it to another row.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chacha20poly1305::aead::{Aead, Generate, KeyInit, Payload};
use chacha20poly1305::{Key, XChaCha20Poly1305, XNonce};
use hmac::{Hmac, Mac};
use lev_protocol::{Error, ErrorCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use sha2::Sha256;

const NONCE_BYTES: usize = 24;

/// The column and the row that a body belongs in.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place<'a> {
    KeyCheck,
    Spec(&'a str),
    Origin(&'a str),
    Pushed(&'a str),
    Landed(&'a str),
    Journal { submission: &'a str, moves: i32 },
    Summary(&'a str),
    Task(&'a str),
    Output(&'a str),
    Request(&'a str),
    Event { source: &'a str, seq: i64, run: &'a str },
    Delta(&'a str),
    Order { id: &'a str, machine: &'a str },
    Reply(&'a str),
    SpendingLabel,
}

impl Place<'_> {
    /// These texts are part of the stored format.
    fn name(self) -> String {
        match self {
            Self::KeyCheck => "key check".into(),
            Self::Spec(id) => format!("spec {id}"),
            Self::Origin(id) => format!("origin {id}"),
            Self::Pushed(id) => format!("push {id}"),
            Self::Landed(id) => format!("landing {id}"),
            Self::Journal { submission, moves } => format!("journal {submission} {moves}"),
            Self::Summary(run) => format!("summary {run}"),
            Self::Task(run) => format!("task {run}"),
            Self::Output(run) => format!("output {run}"),
            Self::Request(id) => format!("request {id}"),
            Self::Event { source, seq, run } => format!("event {source} {seq} {run}"),
            Self::Delta(run) => format!("delta {run}"),
            Self::Order { id, machine } => format!("order {id} {machine}"),
            Self::Reply(id) => format!("reply {id}"),
            Self::SpendingLabel => "spending".into(),
        }
    }
}

/// Bytes for a `bytea` column. In JSON they are base64.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sealed(pub Vec<u8>);

impl Serialize for Sealed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

/// The fleet's key. In a file it is base64.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct FleetKey {
    secret: Key,
    cipher: XChaCha20Poly1305,
}

impl TryFrom<String> for FleetKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let secret = STANDARD.decode(text.trim()).ok().and_then(|bytes| Key::try_from(bytes.as_slice()).ok());
        secret.map(Self::new).ok_or("the key is not 32 bytes in base64")
    }
}

impl From<FleetKey> for String {
    fn from(key: FleetKey) -> Self {
        STANDARD.encode(key.secret)
    }
}

fn keyed_digest(secret: &Key, purpose: &str, text: &[u8]) -> Key {
    let mut mac = <Hmac<Sha256> as hmac::KeyInit>::new_from_slice(secret).expect("HMAC takes a key of any length");
    mac.update(purpose.as_bytes());
    mac.update(b"\0");
    mac.update(text);
    mac.finalize().into_bytes()
}

impl FleetKey {
    fn new(secret: Key) -> Self {
        Self { secret, cipher: XChaCha20Poly1305::new(&keyed_digest(&secret, "cipher", b"")) }
    }

    pub fn generate() -> Self {
        Self::new(Key::generate())
    }

    /// Lets the database compare texts that it cannot read.
    pub fn digest(&self, text: &str) -> Sealed {
        Sealed(keyed_digest(&self.secret, "digest", text.as_bytes()).to_vec())
    }

    pub fn seal_bytes(&self, place: Place<'_>, bytes: &[u8]) -> Sealed {
        let nonce = XNonce::generate();
        let payload = Payload { msg: bytes, aad: &place.name().into_bytes() };
        let ciphertext = self.cipher.encrypt(&nonce, payload).expect("no body is near the cipher's limit of 256 GiB");
        Sealed([nonce.as_slice(), &ciphertext].concat())
    }

    pub fn seal(&self, place: Place<'_>, value: &impl Serialize) -> Result<Sealed, Error> {
        let unfit = |error| Error::new(ErrorCode::BadArgument, format!("cannot send the {}: {error}", place.name()));
        Ok(self.seal_bytes(place, &serde_json::to_vec(value).map_err(unfit)?))
    }

    pub fn open_bytes(&self, place: Place<'_>, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let name = place.name();
        let opened = sealed.split_first_chunk::<NONCE_BYTES>().and_then(|(nonce, ciphertext)| {
            self.cipher.decrypt(&XNonce::from(*nonce), Payload { msg: ciphertext, aad: name.as_bytes() }).ok()
        });
        opened.ok_or_else(|| {
            Error::new(
                ErrorCode::Storage,
                format!("the database's {name} was not sealed for its row with the fleet's key"),
            )
            .with_hint("someone has changed the tables by hand; restore them from a backup")
        })
    }

    pub fn open<T: DeserializeOwned>(&self, place: Place<'_>, sealed: &[u8]) -> Result<T, Error> {
        serde_json::from_slice(&self.open_bytes(place, sealed)?).map_err(|error| {
            Error::new(ErrorCode::BadFrame, format!("cannot read the {}: {error}", place.name()))
                .with_hint("it is from another release of lev; give all machines the same one")
        })
    }

    pub fn open_if_set<T: DeserializeOwned>(
        &self,
        place: Place<'_>,
        sealed: Option<&[u8]>,
    ) -> Result<Option<T>, Error> {
        sealed.map(|sealed| self.open(place, sealed)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_body_opens_only_whole_in_its_own_place_and_with_its_own_key(body: Vec<u8>, flipped: prop::sample::Index) {
            let key = FleetKey::generate();
            let place = Place::Summary("a");
            let Sealed(mut sealed) = key.seal_bytes(place, &body);

            let saved = FleetKey::try_from(String::from(key.clone())).unwrap();
            prop_assert_eq!(saved.open_bytes(place, &sealed).unwrap(), body);
            prop_assert!(key.open_bytes(Place::Summary("b"), &sealed).is_err());
            prop_assert!(key.open_bytes(Place::Output("a"), &sealed).is_err());
            prop_assert!(FleetKey::generate().open_bytes(place, &sealed).is_err());
            prop_assert!(key.open_bytes(place, &sealed[..flipped.index(sealed.len())]).is_err());
            *flipped.get_mut(&mut sealed) ^= 1;
            prop_assert!(key.open_bytes(place, &sealed).is_err());
        }
    }
}
