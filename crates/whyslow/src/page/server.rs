//! Serves the page and one recording, to whoever knows the token, on loopback.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::OnceLock;

use anyhow::{Context, anyhow};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use whyslow_analyze::page::{Atlas, Changes};
use whyslow_analyze::{Analysis, Query, Weight};
use whyslow_profile::{Profile, Selector};

use super::http::{self, Request, Response};
use super::resources::{self, Answer};

/// A name that resolves to loopback could be anyone's. These cannot.
const HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

/// What the page asks for first. These are worked out while the browser starts.
const OPENING: [&str; 3] = ["run", "lanes", "findings"];

#[derive(Deserialize)]
struct Parameters {
    from: Option<u64>,
    to: Option<u64>,
    /// Numbers, with `_` between them.
    threads: Option<String>,
    #[serde(default)]
    weight: Weight,
    function: Option<String>,
}

pub struct Server<'a> {
    listener: TcpListener,
    address: SocketAddr,
    token: String,
    profile: &'a Profile,
    /// What the command line kept. The page narrows it further.
    query: &'a Query,
    pub changes: Option<Changes>,
    atlas: OnceLock<Result<Atlas, String>>,
    /// The answers to [`OPENING`], without parameters.
    opening: [OnceLock<Answer>; OPENING.len()],
}

fn is_local(host: Option<&str>) -> bool {
    // The port may differ from ours, behind a forwarding.
    let name =
        host.map(|host| host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |it| it.0));
    name.is_some_and(|name| HOSTS.iter().any(|local| name.eq_ignore_ascii_case(local)))
}

impl<'a> Server<'a> {
    /// With port 0, the kernel picks a free one.
    pub fn bind(profile: &'a Profile, query: &'a Query, port: u16) -> anyhow::Result<Self> {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| format!("cannot listen on port {port}"))?;
        let (address, mut secret) = (listener.local_addr()?, [0; 16]);
        getrandom::fill(&mut secret).map_err(|error| anyhow!("cannot make a token: {error}"))?;
        let token = format!("{:032x}", u128::from_ne_bytes(secret));
        Ok(Self {
            listener,
            address,
            token,
            profile,
            query,
            changes: None,
            atlas: OnceLock::new(),
            opening: Default::default(),
        })
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn url(&self) -> String {
        format!("http://{}/{}/", self.address, self.token)
    }

    fn atlas(&self) -> Result<&Atlas, String> {
        let build = || Ok(Atlas::new(&Analysis::new(self.profile, self.query).map_err(|error| error.to_string())?));
        self.atlas.get_or_init(build).as_ref().map_err(String::clone)
    }

    fn narrowed(&self, parameters: &Parameters) -> Query {
        let mut query = Query { weight: parameters.weight, ..self.query.clone() };
        let filter = &mut query.filter;
        (filter.from, filter.to) = (filter.from.max(parameters.from), filter.to.into_iter().chain(parameters.to).min());
        if let Some(threads) = &parameters.threads {
            filter.threads = threads.split('_').map(|tid| Selector(tid.into())).collect();
        }
        query
    }

    fn answer(&self, name: &str, parameters: &str) -> Option<Answer> {
        let analysed = |report: &dyn Fn(&Analysis<'_>, Option<&str>) -> Answer| {
            let parameters: Parameters = serde_urlencoded::from_str(parameters).map_err(|error| error.to_string())?;
            let query = self.narrowed(&parameters);
            report(
                &Analysis::new(self.profile, &query).map_err(|error| error.to_string())?,
                parameters.function.as_deref(),
            )
        };
        Some(match name {
            "labels" => self.atlas().and_then(|atlas| resources::to_json(&atlas.labels)),
            "changes" => resources::to_json(&self.changes),
            "nodes" => self.atlas().map(Atlas::nodes),
            "cells" => analysed(&|analysis, _| Ok(self.atlas()?.sums(analysis))),
            "annotate" => analysed(&resources::annotation),
            _ => {
                let report = resources::report(name)?;
                let answer = || analysed(&|analysis, _| report(analysis));
                match OPENING.iter().position(|&it| it == name && parameters.is_empty()) {
                    Some(nth) => self.opening[nth].get_or_init(answer).clone(),
                    None => answer(),
                }
            }
        })
    }

    fn reply(&self, request: &Request<'_>) -> Response {
        let (path, parameters) = request.target.split_once('?').unwrap_or((request.target, ""));
        let (token, path) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        if !is_local(request.host) || !bool::from(token.as_bytes().ct_eq(self.token.as_bytes())) {
            return Response::text("403 Forbidden", "Open the whole address that `whyslow view` printed.");
        } else if request.method != "GET" {
            return Response::text("405 Method Not Allowed", "Only GET is served.");
        }
        let (mut page, found) = (Vec::new(), |kind, body| Response { status: "200 OK", kind, body });
        match path.strip_prefix("api/").and_then(|name| self.answer(name, parameters)) {
            Some(Ok(bytes)) => found("application/octet-stream", bytes),
            Some(Err(why)) => Response::text("400 Bad Request", &why),
            None if path.is_empty() && super::write(&mut page, |_| Ok(())).is_ok() => {
                found("text/html; charset=utf-8", page)
            }
            None => Response::text("404 Not Found", "There is no such thing here."),
        }
    }

    fn prepare(&self) {
        let Ok(analysis) = Analysis::new(self.profile, self.query) else { return };
        for (report, answer) in OPENING.into_iter().filter_map(resources::report).zip(&self.opening) {
            answer.get_or_init(|| report(&analysis));
        }
    }

    /// Serves until the process is ended.
    pub fn run(&self) {
        std::thread::scope(|scope| {
            scope.spawn(|| self.prepare());
            http::serve(&self.listener, |request| self.reply(request));
        });
    }
}
