use super::*;

/// The runtime, mebibytes, percent of the limit and of the request, and what cannot be read.
fn read(container: Value) -> Option<String> {
    let env = Vec::deserialize(&container["env"]).unwrap_or_default();
    let heap = derive(&container["command"], &container["args"], &env)?;
    let Heap { runtime, bytes, percent_of_limit, percent_of_request, unreadable, .. } = heap;
    Some(format!(
        "{runtime} {} {percent_of_limit} {percent_of_request}{}",
        bytes.0 >> 20,
        unreadable.map_or(String::new(), |it| format!(" {it}"))
    ))
}

fn env(name: &str, value: &str) -> Value {
    json!({"env": [{"name": name, "value": value}]})
}

fn own(name: &str, resource: &str, divisor: &str) -> Value {
    json!({"name": name, "valueFrom": {"resourceFieldRef": {"resource": resource, "divisor": divisor}}})
}

#[test]
fn a_heap_is_found_wherever_it_is_usually_set() {
    let cases = [
        (json!({"command": ["java"], "args": ["-Xmx3g", "-jar", "app.jar"]}), "JVM 3072 0 0"),
        (json!({"command": ["sh", "-c", "export JAVA_OPTS=\"-Xms1G -Xmx2G\"; exec ./run"]}), "JVM 2048 0 0"),
        (json!({"args": ["-J-Xmx524288k"]}), "JVM 512 0 0"),
        (json!({"args": ["-Xmx1g"], "env": [{"name": "JAVA_OPTS", "value": "-Xmx2g"}]}), "JVM 2048 0 0"),
        (env("KAFKA_HEAP_OPTS", "-XX:MaxHeapSize=1073741824\r\n"), "JVM 1024 0 0"),
        (env("JAVA_TOOL_OPTIONS", "-XX:+UseG1GC -XX:MaxRAMPercentage=75.0"), "JVM 0 75 0"),
        (env("ANY", "-XX:MaxRAMFraction=2"), "JVM 0 50 0"),
        (json!({"args": ["-Xmx${HEAP}m"], "env": [{"name": "HEAP", "value": 700}]}), "JVM 700 0 0"),
        (json!({"args": ["-Xmx$(MEM)m"], "env": [own("MEM", "requests.memory", "1Mi")]}), "JVM 0 0 100"),
        (env("GOMEMLIMIT", "900MiB"), "Go 900 0 0"),
        (json!({"env": [own("GOMEMLIMIT", "limits.memory", "0")]}), "Go 0 100 0"),
        (env("NODE_OPTIONS", "--max_old_space_size=1536"), "Node 1536 0 0"),
        (json!({"command": ["node", "--max-old-space-size-percentage=80"]}), "Node 0 80 0"),
        (env("DOTNET_GCHeapHardLimit", "0x20000000"), ".NET 512 0 0"),
        (env("DOTNET_GCHeapHardLimitPercent", "46"), ".NET 0 70 0"),
    ];
    for (container, heap) in cases {
        assert_eq!(read(container.clone()).as_deref(), Some(heap), "{container}");
    }
}

#[test]
fn a_runtime_that_is_told_nothing_takes_its_share_of_the_limit() {
    assert_eq!(read(json!({"command": ["/opt/jdk/bin/java", "-Xms1g"]})).unwrap(), "JVM 1024 25 0");
    assert_eq!(read(json!({"command": ["sh", "-c", "cd /app && node server.js"]})).unwrap(), "Node 0 50 0");
    assert_eq!(read(env("ASPNETCORE_URLS", "http://+:80")).unwrap(), ".NET 0 75 0");
}

#[test]
fn other_programs_have_none() {
    let curl = json!({"command": ["curl", "-XPOST", "--max-time", "5"]});
    for container in
        [curl, json!({"command": ["csi", "node"]}), env("GOMEMLIMIT", "off"), env("KEY", "a-Xmx"), json!({})]
    {
        assert_eq!(read(container.clone()), None, "{container}");
    }
}

#[test]
fn a_setting_that_cannot_be_read_is_named_and_its_value_is_not() {
    let secret = json!({"env": [{"name": "JAVA_OPTS", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]});
    let cases = [
        (secret, "JVM 0 0 0 JAVA_OPTS"),
        (json!({"args": ["-Xmx1.5g"]}), "JVM 0 0 0 -Xmx"),
        (json!({"args": ["-Xmx$(UNSET)"]}), "JVM 0 0 0 -Xmx"),
        (json!({"args": ["-Xmx99999999999999999999g"]}), "JVM 0 0 0 -Xmx"),
        (json!({"args": ["-XX:MaxRAMPercentage=NaN"]}), "JVM 0 0 0 -XX:MaxRAMPercentage"),
        (json!({"args": ["--max-old-space-size", "512"]}), "Node 0 0 0 --max-old-space-size"),
        (env("GOMEMLIMIT", "1Gé"), "Go 0 0 0 GOMEMLIMIT"),
    ];
    for (container, heap) in cases {
        assert_eq!(read(container.clone()).as_deref(), Some(heap), "{container}");
    }
}
