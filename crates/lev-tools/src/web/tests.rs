use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::fixtures::{Project, Server, call, page, redirect, response, silent_server};

const LOCAL: WebConfig = WebConfig { allow_local_network: true, trusts_proxy: false, search: None };
const KEY: &str = "made-up-key";

async fn answer(config: &WebConfig, tool: &str, arguments: Value) -> String {
    let project = Project::new();
    run(&project.prepare(call(tool, arguments)), config, std::future::pending()).await.text
}

async fn fetched(reply: Vec<u8>) -> String {
    let server = Server::new(move |_| reply.clone());
    answer(&LOCAL, WEB_FETCH, json!({ "url": server.url("/docs/page") })).await.replace(&server.url(""), "SITE")
}

fn refusal(host: &str) -> String {
    format!("{host} is not a public address; the user can allow it with `allow_local_network`")
}

fn searxng(url: String) -> WebConfig {
    WebConfig { allow_local_network: false, trusts_proxy: false, search: Some(SearchEndpoint::SearXNG { url }) }
}

fn brave(url: String) -> WebConfig {
    WebConfig {
        allow_local_network: false,
        trusts_proxy: false,
        search: Some(SearchEndpoint::Brave { url, api_key: format!("{KEY}\n") }),
    }
}

fn json_server(body: Value) -> Server {
    Server::new(move |_| page("application/json", body.to_string()))
}

fn targets(server: &Server) -> Vec<String> {
    server.requests().iter().map(|request| request.split(" HTTP/").next().unwrap().into()).collect()
}

#[test]
fn only_global_addresses_are_public() {
    let private = "0.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.9.9.9 169.254.169.254 168.63.129.16 \
        172.16.0.0 172.31.255.255 192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 \
        ::ffff:10.0.0.1 64:ff9b::7f00:1 64:ff9b:1::1 2002:c0a8:101:: 2001::1 2001:db8::1 fd00:ec2::254 fe80::1 ff02::1";
    let public = "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 \
        ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808:: 2001:4860::8888 2606:4700::1111";
    for (addresses, expected) in [(private, false), (public, true)] {
        for ip in addresses.split_whitespace() {
            assert_eq!(address::is_public(ip.parse().unwrap()), expected, "{ip}");
        }
    }
}

#[test]
fn a_review_shows_what_would_leave_the_machine() {
    let reviewed = |tool, arguments| review(&call(tool, arguments));
    let mut fetch = action(CallKind::Read, "Fetch http://xn--bcher-kva.example/a%20b?c".into());
    fetch.reach.host = Some("xn--bcher-kva.example".into());
    assert_eq!(reviewed(WEB_FETCH, json!({"url": " HTTP://Bücher.example/a b?c"})), Review::Action(fetch));
    assert_eq!(
        reviewed(WEB_SEARCH, json!({"query": " a\nb ", "freshness": null})),
        Review::Action(action(CallKind::Search, "Search the web for a b".into()))
    );
    for (tool, arguments) in [
        (WEB_FETCH, json!({"url": "file:///notes.txt"})),
        (WEB_FETCH, json!({"url": "site.example"})),
        (WEB_FETCH, json!({"url": format!("http://site.example/{}", "a".repeat(8 << 10))})),
        (WEB_FETCH, json!({"url": "http://site.example", "method": "POST"})),
        (WEB_SEARCH, json!({"query": " "})),
        (WEB_SEARCH, json!({"query": "a", "freshness": "hour"})),
    ] {
        assert!(matches!(reviewed(tool, arguments.clone()), Review::Invalid(_)), "{arguments}");
    }
}

#[tokio::test]
async fn loopback_is_refused_however_it_is_written() {
    let server = Server::new(|_| page("text/plain", "private"));
    for (written, shown) in [
        ("127.0.0.1", "127.0.0.1"),
        ("2130706433", "127.0.0.1"),
        ("0x7f.1", "127.0.0.1"),
        ("user@127.0.0.1.", "127.0.0.1"),
        ("[::ffff:127.0.0.1]", "[::ffff:7f00:1]"),
        ("LocalHost", "localhost"),
    ] {
        let arguments = json!({ "url": format!("http://{written}:{}/", server.port) });
        assert_eq!(answer(&WebConfig::default(), WEB_FETCH, arguments).await, format!("[denied] {}", refusal(shown)));
    }
    assert_eq!(server.requests(), [""; 0]);
    let by_name = json!({ "url": format!("http://localhost:{}/", server.port) });
    assert_eq!(answer(&LOCAL, WEB_FETCH, by_name).await, "private");
}

#[tokio::test]
async fn every_redirect_passes_the_guard() {
    let private = Server::new(|_| page("text/plain", "private"));
    for host in ["127.0.0.1", "localhost"] {
        let public = Server::new(move |_| redirect(302, &format!("http://{host}:{}/", private.port)));
        let guard = AddressGuard::allowing(move |address| address.port() == public.port);
        assert_eq!(fetch(&public.url("/"), &guard).await, Err(RequestError::Refused(refusal(host))));
        assert_eq!(targets(&public), ["GET /"]);
    }
    assert_eq!(private.requests(), [""; 0]);
}

#[tokio::test]
async fn redirects_are_followed_within_limits() {
    let server = Server::new(|request| match request.starts_with("GET /a/old ") {
        true => redirect(301, "new?b"),
        false => page("text/plain", "here"),
    });
    let expected = format!("[redirected to {}]\nhere", server.url("/a/new?b"));
    assert_eq!(fetch(&server.url("/a/old"), &AddressGuard::open()).await, Ok(expected));
    assert_eq!(fetched(redirect(307, "/again")).await, "[error] there were more than 10 redirects");
    assert!(fetched(redirect(302, "file:///notes.txt")).await.starts_with("[error] cannot follow a redirect"));
}

#[tokio::test]
async fn headers_and_a_body_stay_with_their_origin() {
    let other = Server::new(|_| page("text/plain", ""));
    let elsewhere = other.url("/there");
    let first = Server::new(move |request| match request.split(' ').nth(1).unwrap() {
        "/start" => redirect(307, "/see"),
        "/see" => redirect(303, &elsewhere),
        _ => redirect(307, &elsewhere),
    });
    let post = async |path| {
        let request =
            HttpRequest::post(parse_url(&first.url(path)).unwrap(), "data".into()).header("x-key", KEY).unwrap();
        request.send(&AddressGuard::open()).await.map(|reply| reply.url.to_string())
    };
    assert_eq!(post("/start").await, Ok(other.url("/there")));
    assert!(
        matches!(post("/repeat").await, Err(RequestError::Failed(why)) if why.contains("redirected to another site"))
    );
    assert_eq!(targets(&first), ["POST /start", "POST /see", "POST /repeat"]);
    assert!(first.requests().iter().all(|request| request.contains(KEY) && request.ends_with("data")));
    assert_eq!(targets(&other), ["GET /there"]);
    assert!(!other.requests()[0].contains(KEY));
}

#[tokio::test]
async fn a_page_becomes_text_whose_links_can_be_fetched() {
    let html = "<!doctype html><head><style>p { color: red }</style><script>hidden()</script></head>\
        <h1>Tea &amp; cake</h1><p>See\n<a href='../menu?a=1&amp;b'>the menu</a>.<ul><li>one<li>two</ul><pre>a\n  b</pre>";
    let expected = "# Tea & cake\n\nSee [the menu][1].\n* one\n* two\n\na\n  b\n\n[1]: SITE/menu?a=1&b";
    assert_eq!(fetched(page("Text/HTML", html)).await, expected);
    assert_eq!(fetched(response("200 OK", "x-type: none", html)).await, expected);
    assert_eq!(fetched(page("text/plain", html)).await, html);
    assert_eq!(fetched(page("text/html", "<script>draw()</script>")).await, "[there is no text]");
    let based = "<base href='/v2/'><a href='next'>on</a>";
    assert_eq!(fetched(page("text/html", based)).await, "[on][1]\n\n[1]: SITE/v2/next");
}

#[tokio::test]
async fn a_table_keeps_its_rows() {
    let html = "<table><tr><th>Year<th>Low<th>High<tr><td>2024<td><td>7<tr><td>2025<td><b>3</b><td>9</table>";
    assert_eq!(fetched(page("text/html", html)).await, "Year | Low | High\n2024 | | 7\n2025 | **3** | 9");
}

#[tokio::test]
async fn no_text_is_lost_or_run_together() {
    for (html, expected) in [
        ("<table><caption>Sales</caption><tr><td>1<tfoot><tr><td>Total</table>", "Sales\n1\nTotal"),
        ("<dl><div><dt>Term<dd>Meaning</div></dl>", "Term\nMeaning"),
        ("<ol><div><li>Step</li></div></ol>", "* Step"),
        ("<ol start=3> <li>Step</ol>", "3. Step"),
        ("<header>Top</header><main>Body</main>", "Top\nBody"),
        ("<svg><style>.a{}</style></svg><a href='#top'>Up</a> <noscript><b>Plain</b></noscript>", "Up **Plain**"),
    ] {
        assert_eq!(fetched(page("text/html", html)).await, expected);
    }
}

#[test]
fn characters_survive_being_parsed_in_steps() {
    let text = "é日😀&".repeat(200);
    assert_eq!(html_to_text(&text.replace('&', "&amp;"), Links::Dropped), Ok(text));
}

#[test]
fn a_page_cannot_multiply_its_size() {
    let base = parse_url(&format!("http://site.example/{}/", "a".repeat(8000))).unwrap();
    let length = |html: String| html_to_text(&html, Links::Listed(&base)).unwrap().len();
    assert!(length("<blockquote>".repeat(400) + "x<br>".repeat(100).as_str()) < 5000);
    assert!(length(format!("<table><tr>{}{}", "<td rowspan=999>x".repeat(300), "<tr><td>y".repeat(300))) < 5000);
    assert!(length("<a href=b>x</a> ".repeat(1300)) < 9 << 20);
}

#[tokio::test]
async fn text_is_decoded_by_its_mark_or_its_header_and_otherwise_as_utf8() {
    for (media_type, body, expected) in [
        ("text/plain", "é".as_bytes(), "é"),
        ("text/plain", b"caf\xe9 \x80", "caf\u{fffd} \u{fffd}"),
        ("text/plain;charset=latin1", b"caf\xe9 \x80", "café €"),
        ("text/plain; charset=\"KOI8-R\"", b"\xc4\xc1", "да"),
        ("text/plain ; Charset=latin1 ; x", b"caf\xe9", "café"),
        ("text/plain;; charset='latin1', text/plain", b"caf\xe9", "café"),
        ("text/plain; charset=latin1", b"\xff\xfeh\0i\0", "hi"),
        ("text/html; charset=Shift_JIS", b"<p>\x93\xfa\x96\x7b", "日本"),
        ("text/html", b"<meta charset=koi8-r>\xc4\xc1", "\u{fffd}\u{fffd}"),
        ("text/html; charset=utf-8", "<meta charset=koi8-r>é".as_bytes(), "é"),
        ("text/html", "<meta charset=utf-16>é".as_bytes(), "é"),
        ("application/rss+xml; charset=koi8-r", b"<?xml encoding='koi8-r'?>\xc4\xc1", "<?xml encoding='koi8-r'?>да"),
        ("application/octet-stream", b"plain", "plain"),
        ("image/png", b"\x89PNG", "[binary content, image/png, 4 bytes; it is not shown]"),
        ("application/pdf", b"%PDF-1.7", "[binary content, application/pdf, 8 bytes; it is not shown]"),
    ] {
        assert_eq!(fetched(page(media_type, body)).await, expected, "{media_type}");
    }
}

#[tokio::test]
async fn a_failure_is_told_without_the_url() {
    let missing = response("404 Not Found", "content-type: text/html", "<p>No such page");
    assert_eq!(fetched(missing).await, "[error] 127.0.0.1 answered HTTP 404 Not Found\nNo such page");
    let short = fetched(response("200 OK", "content-length: 10", "half")).await;
    assert!(short.starts_with("[error] the request to 127.0.0.1 failed: ") && !short.contains("/docs"), "{short}");
}

#[tokio::test]
async fn a_download_stops_at_its_limit_and_a_long_result_is_cut() {
    let text = fetched(page("text/plain", format!(".{}", "é".repeat(MAX_BODY_BYTES / 2)))).await;
    assert!(text.starts_with(".éé") && text.ends_with("é\u{fffd}\n[the download stopped at the limit of 8 MiB]"));
    assert!(text.len() < 5000 && text.contains("bytes were cut here"));
}

#[tokio::test]
async fn a_page_that_is_nested_too_deeply_is_refused() {
    let text = fetched(page("text/html", "<div>".repeat(600))).await;
    assert_eq!(text, "[error] cannot read the HTML: it is nested more than 512 levels deep");
}

#[tokio::test]
async fn a_server_that_never_answers_is_left_on_a_stop_or_a_timeout() {
    let project = Project::new();
    let (url, asked) = silent_server();
    let result = run(&project.prepare(call(WEB_FETCH, json!({ "url": url }))), &LOCAL, asked).await;
    assert_eq!(result.status, CallStatus::Cancelled);

    let mut request = HttpRequest::get(parse_url(&silent_server().0).unwrap());
    request.timeout = Duration::from_millis(1);
    assert_eq!(
        request.send(&AddressGuard::open()).await.err(),
        Some(RequestError::Failed("the request timed out after 0 s".into()))
    );
}

#[tokio::test]
async fn searxng_is_asked_for_json() {
    let server = json_server(json!({"unresponsive_engines": [["slow", "timeout"]], "results": [
        {"title": "Vec<T>", "url": "https://a.example/", "content": "A\n list", "publishedDate": "2026-01-02T00:00:00"},
        {"title": "Two", "url": "https://b.example/", "publishedDate": null},
        {"title": "Three", "url": "https://c.example/"},
    ]}));
    let arguments = json!({"query": "c++ & é", "count": 2, "freshness": "week"});
    assert_eq!(
        answer(&searxng(server.url("")), WEB_SEARCH, arguments).await,
        "1. Vec<T>\nhttps://a.example/\n2026-01-02T00:00:00\nA list\n\n2. Two\nhttps://b.example/"
    );
    assert_eq!(targets(&server), ["GET /search?q=c%2B%2B+%26+%C3%A9&format=json&time_range=week"]);
}

#[tokio::test]
async fn a_service_may_be_named_by_its_root_or_in_full() {
    let server = json_server(json!({"type": "search", "results": []}));
    for (config, path, expected) in [
        (searxng as fn(String) -> WebConfig, "/search/", "/search?"),
        (searxng, "/s", "/s/search?"),
        (searxng, "/research?language=de", "/research/search?language=de&"),
        (brave, "/res/v1/", "/res/v1/web/search?"),
        (brave, "/r", "/r/res/v1/web/search?"),
    ] {
        assert_eq!(answer(&config(server.url(path)), WEB_SEARCH, json!({"query": "a"})).await, "[no results]");
        let target = targets(&server).pop().unwrap();
        assert!(target.starts_with(&format!("GET {expected}q=a")), "{target}");
    }
}

#[tokio::test]
async fn brave_gets_the_key_in_a_header_and_its_markup_is_removed() {
    let server = json_server(json!({"type": "search", "web": {"results": [{"title": "Vec<T> in Rust",
        "url": "https://a.example/", "description": "It&#x27;s a <strong>list</strong> of &lt;T&gt;", "age": "2 days ago"}]}}));
    let config = brave(server.url(""));
    let arguments = json!({"query": "vec", "count": 99, "freshness": "day"});
    assert_eq!(
        answer(&config, WEB_SEARCH, arguments).await,
        "1. Vec<T> in Rust\nhttps://a.example/\n2 days ago\nIt's a list of <T>"
    );
    assert_eq!(targets(&server), ["GET /res/v1/web/search?q=vec&count=20&freshness=pd"]);
    for header in [&format!("x-subscription-token: {KEY}"), "accept: application/json", "cache-control: no-cache"] {
        assert!(server.requests()[0].lines().any(|line| line == header), "{header}");
    }
    assert!(!format!("{config:?}").contains(KEY));
}

#[tokio::test]
async fn a_query_that_brave_would_refuse_is_not_sent() {
    let server = json_server(json!({"type": "search"}));
    for query in ["é".repeat(401), "a ".repeat(51)] {
        let text = answer(&brave(server.url("")), WEB_SEARCH, json!({ "query": query })).await;
        assert_eq!(text, "[error] `query` is over Brave's limit of 400 characters or 50 words; shorten it");
    }
    assert_eq!(server.requests(), [""; 0]);
}

#[tokio::test]
async fn a_search_that_fails_says_what_to_check_and_never_shows_the_key() {
    let echo = Server::new(|request| response("403 Forbidden", "content-type: text/plain", request));
    let html = Server::new(|_| page("text/html", "<p>Sign in"));
    let blocked = json_server(json!({"results": [], "unresponsive_engines": [["one", "CAPTCHA"], ["two", "timeout"]]}));
    for (config, hint) in [
        (WebConfig::default(), "`searxng_url` or `brave_api_key`"),
        (searxng("searx.example".into()), "`searxng_url` in `[web_search]` is not"),
        (brave("brave.example".into()), "`brave_url` in `[web_search]` is not"),
        (brave(echo.url("")), "HTTP 403 Forbidden\nthe user should check `brave_api_key`"),
        (searxng(echo.url("")), "`search.formats`"),
        (searxng(html.url("")), "the answer is no list of results"),
        (searxng(blocked.url("")), "one (CAPTCHA), two (timeout)"),
    ] {
        let text = answer(&config, WEB_SEARCH, json!({"query": "a"})).await;
        assert!(text.starts_with("[error] ") && text.contains(hint) && !text.contains(KEY), "{text}");
    }
}
