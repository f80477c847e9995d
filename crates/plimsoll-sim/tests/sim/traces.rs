use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::SignedDuration;
use plimsoll_sim::trace::{Traces, Usage};

const CLEAN: &str = "timestamp,workload,cpu_cores,memory_bytes
1375660800,web,0.5,1000
1375661100,web,1.25,2000
1375661400,web,2,3000
1375662000,web,1,4000
";

fn read(content: impl AsRef<[u8]>) -> Traces {
    let mut traces = Traces::default();
    traces.read("load.csv", content.as_ref()).unwrap();
    traces
}

fn refusal(content: impl AsRef<[u8]>) -> String {
    Traces::default().read("load.csv", content.as_ref()).unwrap_err().to_string()
}

#[test]
fn a_gap_does_not_change_the_step() {
    let series = &read(CLEAN).usage["web"];
    assert_eq!(series.step(), SignedDuration::from_mins(5));
    assert_eq!(series.samples().len(), 4);
    assert_eq!(series.samples()[1].1, Usage { cpu_cores: 1.25, memory_bytes: 2000.0 });
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n\n,,,\n"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace("cpu_cores", "CPU Cores").replace("1375660800", "2013-08-05T02:00:00+02:00"),
        format!("\u{feff}Usage of each workload\n\n{CLEAN}# exported on Monday\n"),
        format!("{CLEAN}{CLEAN}1375661700,web,NaN,\n"),
    ];
    for content in texts.map(String::into_bytes).into_iter().chain([gzip.finish().unwrap(), utf16]) {
        assert_eq!(read(&content), read(CLEAN), "{}", String::from_utf8_lossy(&content));
    }
}

#[test]
fn the_order_of_rows_and_columns_does_not_matter() {
    let shuffled = "memory_bytes,note,workload,cpu_cores,timestamp
4000,,web,1,1375662000
2000,,web,1,1375661100
1000,,web,0.5,1375660800
3000,,web,2,1375661400
1500,again,web,1.25,1375661100";
    assert_eq!(read(shuffled), read(CLEAN));
}

#[test]
fn a_workload_may_span_files() {
    let (early, late) = CLEAN.split_at(CLEAN.find("1375661400").unwrap());
    let mut traces = read(format!("timestamp,workload,cpu_cores,memory_bytes\n{late}"));
    traces.read("early.csv", early.as_bytes()).unwrap();
    assert_eq!(traces, read(CLEAN));
}

#[test]
fn the_columns_tell_the_kind() {
    assert_eq!(read("timestamp,workload,requests_per_second\n60,web,3").request_rates["web"].samples()[0].1, 3.0);
    let job = &read("job_id,cluster,submission_time,duration,num_gpu\nj,blue,5,600,16").jobs["j"];
    assert_eq!((&*job.tenant, job.duration.as_secs(), job.gpus), ("blue", 600, 16));
    let pod = &read("name,cpu_milli,memory_mib,creation_time,deletion_time\np,1500,1,10,70").jobs["p"];
    assert_eq!((pod.duration.as_secs(), pod.size), (60, Some(Usage { cpu_cores: 1.5, memory_bytes: 1_048_576.0 })));
    let provision = read("workload,cpu_request_cores,memory_request_bytes,replicas\nweb,2,64,3").provisions["web"];
    assert_eq!((provision.request.cpu_cores, provision.replicas), (2.0, Some(3)));
}

#[test]
fn a_refusal_names_the_line_and_the_column() {
    let negative = CLEAN.replace(",2,", ",-2,");
    assert_eq!(refusal(&negative), "load.csv, line 4: cpu_cores \"-2\" is negative");
    assert!(refusal(format!("Title\n{}", negative.replace('\n', "\r\n\r\n"))).starts_with("load.csv, line 8:"));
    assert!(refusal(CLEAN.replace(",memory_bytes", "")).contains("line 1: the column memory_bytes is missing"));
    assert!(refusal(CLEAN.replace(",4000\n", "")).contains("line 5: the row ends before the column memory_bytes"));
    assert!(refusal(CLEAN.replace("1.25", "1,25")).contains("line 3: the row has more cells"));
    assert!(refusal(CLEAN.replace("1375660800", "5/8/2013")).contains("line 2: timestamp \"5/8/2013\" is not a time"));
    assert!(refusal(CLEAN.replace("1375660800", "0")).contains("spans more than 400 days"));
    assert!(refusal("").contains("there is no header line"));
    assert!(refusal("x".repeat(1 << 20)).contains("there is no header line"));
    assert!(refusal(format!("{CLEAN}{}", "x".repeat(1 << 20))).starts_with("cannot read"));
}

#[test]
fn a_job_listed_twice_must_agree_with_itself() {
    let jobs = "job_id,submission_time,duration,num_gpu\nj,5,600,1\nj,5,600,1\n";
    assert_eq!(read(jobs).jobs.len(), 1);
    assert!(refusal(format!("{jobs}j,5,600,2")).contains("line 4: job_id \"j\" appears earlier with other values"));
}

#[test]
fn a_spreadsheets_day_numbers_and_thousands_points_are_not_taken_for_seconds() {
    let jobs = |rows: &str| format!("job_id;submission_time;duration;num_gpu\n{rows}");
    assert!(refusal(jobs("a;46024,5;60;1\nb;46025;60;1")).contains("day numbers"));
    assert!(refusal(jobs("a;0;1.800;1")).contains("line 2: duration \"1.800\" is ambiguous"));
    let from_zero = read(jobs("a;46024,5;1800.5;1\nb;0;60;1")).jobs;
    assert_eq!((from_zero["a"].submitted.as_second(), from_zero["a"].duration.as_secs()), (46_024, 1801));
}
