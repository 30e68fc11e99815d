//! The hosts that a confined command may reach.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::excerpt;

/// The ports of HTTP and HTTPS, which a pattern without a port stands for.
const WEB_PORTS: [u16; 2] = [80, 443];
const MAX_NAME_BYTES: usize = 253;

/// A host and a port, as in `example.com:443`. Its name has one spelling: lower case, with no final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Host {
    /// A domain or an IP address. An IPv6 address has no brackets here.
    name: String,
    port: u16,
}

/// An entry of a list of allowed hosts: `example.com`, `example.com:8443` or `*.example.com`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    name: String,
    /// It stands for the names below `name`, and not for that itself.
    is_wildcard: bool,
    port: Option<u16>,
}

/// The one spelling of a domain or an address, or `None` if it is neither.
fn normal_name(written: &str) -> Option<String> {
    if let Some(address) = written.strip_prefix('[') {
        return Some(address.strip_suffix(']')?.parse::<std::net::Ipv6Addr>().ok()?.to_canonical().to_string());
    }
    if let Ok(address) = written.parse::<std::net::Ipv4Addr>() {
        return Some(address.to_string());
    }
    let name = written.strip_suffix('.').unwrap_or(written).to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // A resolver reads `2130706433` and `0x7f.1` as addresses, which a person would not.
    let ends_in_word = name.rsplit('.').next()?.starts_with(|c: char| !c.is_ascii_digit());
    if name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && ends_in_word { Some(name) } else { None }
}

fn write_name(f: &mut fmt::Formatter<'_>, name: &str) -> fmt::Result {
    if name.contains(':') { write!(f, "[{name}]") } else { f.write_str(name) }
}

impl Host {
    /// `name` is as it stands in a URL. `None` if it is no name of a host.
    pub fn new(name: &str, port: u16) -> Option<Self> {
        Some(Self { name: normal_name(name)?, port })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether its port is that of HTTP or of HTTPS.
    pub fn is_on_web_port(&self) -> bool {
        WEB_PORTS.contains(&self.port)
    }

    /// The words in which a person or a model is told that a connection to it was refused.
    pub fn describe_refusal(&self, why: &str) -> String {
        format!("the sandbox refused a connection to {self}: {why}")
    }

    /// The address that the name itself shows, so that no lookup decides where it leads.
    pub fn evident_address(&self) -> Option<IpAddr> {
        if self.name == "localhost" { Some(std::net::Ipv4Addr::LOCALHOST.into()) } else { self.name.parse().ok() }
    }
}

impl HostPattern {
    pub fn matches(&self, host: &Host) -> bool {
        let is_on_port = self.port.map_or(host.is_on_web_port(), |port| port == host.port);
        let is_named = if self.is_wildcard {
            host.name.strip_suffix(&self.name).is_some_and(|subdomain| subdomain.ends_with('.'))
        } else {
            host.name == self.name
        };
        is_named && is_on_port
    }

    pub fn is_wildcard(&self) -> bool {
        self.is_wildcard
    }

    /// The one host that it stands for, if it names a port and has no `*`.
    pub fn only_host(&self) -> Option<Host> {
        if self.is_wildcard { None } else { Some(Host { name: self.name.clone(), port: self.port? }) }
    }
}

impl From<Host> for HostPattern {
    fn from(host: Host) -> Self {
        Self { name: host.name, is_wildcard: false, port: Some(host.port) }
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let refused = || {
            let fix = match written.split_once("://") {
                Some((_, rest)) => format!("write only the host, as in `{}`", rest.split('/').next().unwrap_or(rest)),
                None if !written.is_ascii() => "write an international name in its `xn--` form".into(),
                None => "write `example.com`, `example.com:8443` or `*.example.com`".into(),
            };
            format!("`{}` is not a host; {}", excerpt(written, 80), excerpt(&fix, 160))
        };
        let text = written.trim();
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !text.ends_with(']') => {
                (name, Some(port.parse::<std::num::NonZeroU16>().map_err(|_| refused())?.get()))
            }
            Some(_) | None => (text, None),
        };
        let below = name.strip_prefix("*.");
        let name = normal_name(below.unwrap_or(name)).ok_or_else(refused)?;
        if below.is_some() && name.parse::<IpAddr>().is_ok() {
            return Err(refused());
        }
        Ok(Self { name, is_wildcard: below.is_some(), port })
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl TryFrom<String> for Host {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse::<HostPattern>()?.only_host().ok_or_else(|| format!("`{text}` is not one host with its port"))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(f, &self.name)?;
        write!(f, ":{}", self.port)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_wildcard {
            f.write_str("*.")?;
        }
        write_name(f, &self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_its_own_hosts_and_no_others() {
        let table = [
            ("Example.com.", "example.com", 443, true),
            ("example.com", "EXAMPLE.com.", 80, true),
            ("example.com", "example.com", 22, false),
            ("example.com", "a.example.com", 443, false),
            ("example.com:22", "example.com", 22, true),
            ("example.com:22", "example.com", 443, false),
            ("*.example.com", "a.b.example.com", 443, true),
            ("*.example.com", "example.com", 443, false),
            ("*.example.com", "badexample.com", 443, false),
            ("[::1]:8080", "[0:0::1]", 8080, true),
            ("127.0.0.1:8080", "[::ffff:127.0.0.1]", 8080, true),
        ];
        for (pattern, name, port, expected) in table {
            let parsed: HostPattern = pattern.parse().unwrap();
            assert_eq!(parsed.matches(&Host::new(name, port).unwrap()), expected, "{pattern} {name}:{port}");
            assert_eq!(parsed.to_string().parse(), Ok(parsed));
        }
    }

    #[test]
    fn what_is_no_host_is_refused_with_the_fix() {
        for written in ["", "*", "*.", "a b", "a..b", "a:0", "a:99999", "a/b", "::1", "2130706433", "*.10.0.0.1", "a@b"]
        {
            assert!(written.parse::<HostPattern>().unwrap_err().contains("write `example.com`"), "{written}");
        }
        let of_url = "https://example.com/simple".parse::<HostPattern>().unwrap_err();
        assert!(of_url.ends_with("write only the host, as in `example.com`"), "{of_url}");
    }
}
