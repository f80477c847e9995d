use std::{collections::BTreeMap, time::Duration};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use jiff::Timestamp;
use plimsoll_core::load::Secret;
use reqwest::{StatusCode, Url};
use serde_json::json;
use tokio::net::TcpListener;

use super::*;
use crate::https;

async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    address
}

async fn answering(status: StatusCode, body: String) -> Prometheus {
    let address = serve(Router::new().fallback(move || async move { (status, body) })).await;
    Prometheus::new(Endpoint { address, ..Endpoint::default() }, Duration::from_secs(30)).unwrap()
}

/// Answers with one series whose labels are the form's fields and the headers.
async fn echo(headers: HeaderMap, form: Bytes) -> String {
    let form = Url::parse(&format!("form:?{}", str::from_utf8(&form).unwrap())).unwrap();
    let mut labels: BTreeMap<_, _> = form.query_pairs().into_owned().collect();
    labels.extend(headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into())));
    json!({"data": {"result": [{"metric": labels, "value": [1, "1"]}]}}).to_string()
}

#[tokio::test]
async fn queries_keep_the_path_prefix_and_carry_the_current_token() {
    let address = serve(Router::new().route("/prom/api/v1/query_range", post(echo))).await + "/prom/";
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut endpoint = Endpoint { address, ..Endpoint::default() };
    endpoint.access.token = Some(Secret::File(file.path().into()));
    endpoint.access.headers.insert("X-Scope-OrgID".into(), Secret::Literal("shop".into()));
    let prometheus = Prometheus::new(endpoint, Duration::from_secs(30)).unwrap();
    std::fs::write(&file, "rotated\n").unwrap();

    let (query, at) = (r#"up{job=~"a&b=c+"}"#, Timestamp::UNIX_EPOCH);
    let series = prometheus.range(query, at, at, Duration::from_secs(300)).await.unwrap();
    let sent = ["query", "start", "step", "authorization", "x-scope-orgid"].map(|label| series[0].label(label));
    assert_eq!(sent, [query, "1970-01-01T00:00:00Z", "300", "Bearer rotated", "shop"]);
}

#[tokio::test]
async fn samples_that_are_not_numbers_are_dropped() {
    let result = json!([
        {"metric": {"pod": "a"}, "values": [[1.5, "NaN"], [2.5, "0.25"], [3, "+Inf"], [4, null]]},
        {"metric": {"pod": "b"}, "value": [1, "NaN"]},
    ]);
    let prometheus = answering(StatusCode::OK, json!({"data": {"result": result}}).to_string()).await;
    let series = prometheus.instant("up").await.unwrap();
    assert_eq!(series.len(), 1);
    assert_eq!(series[0].samples, [(Timestamp::from_millisecond(2500).unwrap(), 0.25)]);
    assert_eq!(series[0].value(), 0.25);
}

#[tokio::test]
async fn a_refusal_gives_the_servers_reason() {
    let prometheus = answering(StatusCode::BAD_REQUEST, json!({"error": "parse error"}).to_string()).await;
    let error = prometheus.instant("up{").await.unwrap_err();
    assert_eq!(error.to_string(), "Prometheus answered 400 Bad Request: parse error");
}

#[tokio::test]
async fn a_web_page_is_not_an_empty_result() {
    let prometheus = answering(StatusCode::OK, "<html>Sign in</html>".into()).await;
    assert!(matches!(prometheus.instant("up").await, Err(Error::Malformed(_))));
}

#[tokio::test]
async fn an_oversized_reply_is_refused() {
    let mut prometheus = answering(StatusCode::OK, " ".repeat(2 << 20)).await;
    prometheus.max_reply_mib = 1;
    assert!(matches!(prometheus.instant("up").await, Err(Error::TooLarge(1))));
}

#[tokio::test]
async fn errors_do_not_repeat_the_password() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://me:hunter2@{}", silent.local_addr().unwrap());
    let prometheus = Prometheus::new(Endpoint { address, ..Endpoint::default() }, Duration::from_millis(20)).unwrap();
    let message = prometheus.instant("up").await.unwrap_err().to_string();
    assert!(message.contains("timed out") && !message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn a_reply_that_says_it_is_partial_is_refused() {
    let cases = [
        (json!({"warnings": ["fetch series for store 10.0.0.7:10901: connection refused"]}), true),
        (json!({"warnings": ["PromQL info: metric might not be a counter", "partial data"]}), true),
        (json!({"isPartial": true}), true),
        (json!({"status": "error", "error": "query timed out"}), true),
        (json!({"warnings": ["PromQL info: metric might not be a counter"], "infos": ["a remark"]}), false),
        (json!({"warnings": null, "isPartial": false}), false),
    ];
    for (mut reply, is_partial) in cases {
        reply["data"] = json!({"result": [{"metric": {}, "value": [1, "1"]}]});
        let answer = answering(StatusCode::OK, reply.to_string()).await.instant("up").await;
        assert!(if is_partial { matches!(answer, Err(Error::Partial(_))) } else { answer.is_ok() }, "{reply}");
    }
}

#[tokio::test]
async fn a_gateway_that_quotes_the_credentials_does_not_get_them_logged() {
    let quote = async |headers: HeaderMap| {
        let [basic, key] = ["authorization", "x-key"].map(|name| headers[name].to_str().unwrap().to_owned());
        (StatusCode::UNAUTHORIZED, format!("bad {basic}, hunter2, {key}"))
    };
    let mut endpoint = Endpoint { address: serve(Router::new().fallback(quote)).await, ..Endpoint::default() };
    endpoint.access.basic_auth = Some(("me".into(), Secret::Literal("hunter2".into())));
    endpoint.access.headers.insert("X-Key".into(), Secret::Literal("sesame".into()));
    let error = Prometheus::new(endpoint, Duration::from_secs(30)).unwrap().instant("up").await.unwrap_err();
    assert_eq!(error.to_string(), "Prometheus answered 401 Unauthorized: bad Basic <redacted>, <redacted>, <redacted>");
}

#[test]
fn a_selector_is_matchers_and_nothing_else() {
    for (typed, meant) in [
        ("", ""),
        ("cluster=prod-1", r#"cluster="prod-1","#),
        (r#" { cluster = "a,b}" , zone!~'eu.*', } "#, r#"cluster="a,b}",zone!~'eu.*',"#),
        (r#"cluster="",name="say \"hi\"""#, r#"cluster="",name="say \"hi\"","#),
    ] {
        assert_eq!(selector::parse(typed).unwrap(), meant);
    }
    for typed in ["prod", "cluster=", "cluster==prod", r#"a="b"} or up{"#, r#"a="b" c="d""#, r#"a="b"#, "a=“b”"] {
        assert!(matches!(selector::parse(typed), Err(Error::Selector(_))), "{typed}");
    }
}

#[test]
fn an_address_needs_a_scheme() {
    let endpoint = Endpoint { address: "prometheus:9090".into(), ..Endpoint::default() };
    assert!(matches!(Prometheus::new(endpoint, Duration::ZERO), Err(Error::Address)));
}

#[tokio::test]
async fn certificates_are_verified_unless_that_is_switched_off() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let address = serve_tls(&identity);
    let query = async |trusted: &rcgen::Certificate, insecure_skip_verify| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, trusted.pem()).unwrap();
        let ca_file = Some(file.path().to_owned());
        let endpoint = Endpoint { address: address.clone(), ca_file, insecure_skip_verify, ..Endpoint::default() };
        Prometheus::new(endpoint, Duration::from_secs(30)).unwrap().instant("up").await
    };
    assert!(matches!(query(&stranger.cert, false).await, Err(Error::Untrusted(_))));
    assert_eq!(query(&stranger.cert, true).await.unwrap(), []);
    assert_eq!(query(&identity.cert, false).await.unwrap(), []);
}

/// Answers every connection with an empty result.
fn serve_tls(identity: &rcgen::CertifiedKey<rcgen::KeyPair>) -> String {
    use std::io::{Read, Write};

    https::install_tls_provider();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = std::sync::Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket);
            if stream.read(&mut [0; 4096]).is_ok() {
                let body = r#"{"data":{"result":[]}}"#;
                let head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}", body.len());
                stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
                let _ = stream.read_to_end(&mut Vec::new());
            }
        }
    });
    address
}
