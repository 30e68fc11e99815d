//! Says which addresses a request may go to.
//!
//! Invariant: a name is checked by the lookup that the connection uses, so a second answer cannot differ from it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use lev_core::{Rule, Ruleset};
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::WebConfig;

const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// The IPv4 networks that are not public, with their prefix lengths.
const RESERVED: &[([u8; 4], u32)] = &[
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's host agent.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    // Multicast, reserved and broadcast.
    ([224, 0, 0, 0], 3),
];

/// Whether the address is neither private, local nor reserved.
pub fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => is_public_v4(ip),
        IpAddr::V6(ip) => is_public_v6(ip),
    }
}

fn is_public_v4(ip: Ipv4Addr) -> bool {
    !RESERVED.iter().any(|(network, prefix)| (ip.to_bits() ^ u32::from_be_bytes(*network)) >> (32 - prefix) == 0)
}

fn is_public_v6(ip: Ipv6Addr) -> bool {
    match ip.segments() {
        // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address that they hold.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(Ipv4Addr::from_bits((u32::from(high) << 16) | u32::from(low)))
        }
        // Teredo with the other protocol assignments, and the blocks for documentation.
        [0x2001, ..0x200 | 0xdb8, ..] | [0x3fff, ..0x1000, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

/// Says whether an address may be reached.
#[derive(Clone)]
pub(crate) struct AddressGuard {
    allows: Arc<dyn Fn(SocketAddr) -> bool + Send + Sync>,
    proxy: ProxyUse,
    ruleset: Arc<Ruleset>,
}

/// Whether requests go through the proxy that the daemon's environment names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ProxyUse {
    Never,
    /// Unless lev's own lookup of the name finds an address that is not allowed.
    AfterLookup,
    Always,
}

/// A host that the guard does not let through.
#[derive(Debug)]
pub(super) struct BlockedHost(String);

impl std::fmt::Display for BlockedHost {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} is not a public address; the user can allow it with `allow_local_network`", self.0)
    }
}

impl std::error::Error for BlockedHost {}

impl AddressGuard {
    pub fn of(config: &WebConfig) -> Self {
        if config.allow_local_network {
            return Self::open();
        }
        let proxy = if config.trusts_proxy { ProxyUse::AfterLookup } else { ProxyUse::Never };
        Self { proxy, ..Self::allowing(|address| is_public(address.ip())) }
    }

    /// A guard that allows these addresses, and no proxy.
    pub(super) fn allowing(allows: impl Fn(SocketAddr) -> bool + Send + Sync + 'static) -> Self {
        Self { allows: Arc::new(allows), proxy: ProxyUse::Never, ruleset: Arc::default() }
    }

    /// A guard that allows every address.
    pub(super) fn open() -> Self {
        Self { proxy: ProxyUse::Always, ..Self::allowing(|_| true) }
    }

    /// The same guard, which also keeps a redirect from a host that one of these rules restricts.
    pub fn under(self, ruleset: &Arc<Ruleset>) -> Self {
        Self { ruleset: Arc::clone(ruleset), ..self }
    }

    /// The rule that keeps a request from going on to `url` unasked.
    pub(super) fn rule_against(&self, url: &Url) -> Option<&Rule> {
        self.ruleset.rule_on_host(&super::host_of(url)).filter(|rule| rule.restricts())
    }

    fn allows(&self, address: SocketAddr) -> bool {
        (self.allows)(address)
    }

    /// Whether the environment names a proxy that this guard keeps requests from.
    pub(super) fn passes_proxy_by(&self) -> bool {
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        self.proxy == ProxyUse::Never && PROXY_VARIABLES.iter().any(|name| is_set(name) || is_set(&name.to_lowercase()))
    }

    /// Whether a request to `url` may go through a proxy. One to this machine never does.
    pub(super) async fn admits_proxy(&self, url: &Url) -> Result<bool, BlockedHost> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        if is_loopback || self.proxy == ProxyUse::Never {
            return Ok(false);
        }
        // Behind a proxy, outside names often cannot be looked up at all.
        if self.proxy == ProxyUse::AfterLookup
            && let Ok(mut found) =
                tokio::net::lookup_host((host, url.port_or_known_default().unwrap_or_default())).await
            && !found.all(|address| self.allows(address))
        {
            return Err(BlockedHost(host.into()));
        }
        Ok(true)
    }

    /// Checks a literal address, which is never looked up, and gives the resolver that checks a name. The URL parser
    /// has already brought every spelling of a literal to one form.
    pub(super) fn admit(&self, url: &Url) -> Result<GuardedResolver, BlockedHost> {
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        match host.trim_matches(['[', ']']).parse() {
            Ok(ip) if !self.allows(SocketAddr::new(ip, port)) => Err(BlockedHost(host.into())),
            Ok(_) | Err(_) => Ok(GuardedResolver { guard: self.clone(), host: host.to_owned(), port }),
        }
    }
}

/// Looks up a name, and refuses it unless the guard allows all of its addresses.
pub(super) struct GuardedResolver {
    guard: AddressGuard,
    /// The request's host. Any other name is that of the user's proxy, which may well be private.
    host: String,
    port: u16,
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.guard.clone();
        let is_proxy = name.as_str() != self.host && guard.proxy != ProxyUse::Never;
        // With port 0, the connection takes the one in the proxy's address.
        let port = if is_proxy { 0 } else { self.port };
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), port)).await?.collect();
            if !is_proxy && !found.iter().all(|address| guard.allows(*address)) {
                return Err(BlockedHost(name.as_str().into()).into());
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}
