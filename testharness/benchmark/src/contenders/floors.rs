//! Programs that only move bytes, to show what the transport alone costs.

use anyhow::{Result, bail, ensure};
use pipe_testharness::Process;

use super::Job;
use crate::places::Address;

pub fn nginx(job: &Job) -> Result<Vec<Process>> {
    let (Address::Http { port }, Address::Http { port: destination }) = (&job.from, &job.to) else {
        bail!("nginx goes from HTTP to HTTP");
    };
    let config = format!(
        r#"daemon off;
        master_process off;
        pid nginx.pid;
        events {{}}
        http {{
          access_log off;
          keepalive_requests 1000000000;
          client_body_buffer_size 512k;
          client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
          uwsgi_temp_path temp; scgi_temp_path temp;
          upstream destination {{
            server 127.0.0.1:{destination};
            keepalive 128;
            keepalive_requests 1000000000;
          }}
          server {{
            listen 127.0.0.1:{port};
            location / {{
              proxy_pass http://destination;
              proxy_http_version 1.1;
              proxy_set_header Connection "";
            }}
          }}
        }}"#
    );
    job.write("nginx.conf", config)?;
    Ok(vec![job.spawn("nginx", r#"-e stderr -p "$PWD" -c nginx.conf"#)])
}

/// `kcat -C | kcat -P`, through a named pipe so that both are our children and can be measured.
pub fn kcat(job: &Job) -> Result<Vec<Process>> {
    let (Address::Kafka { brokers, topic: from }, Address::Kafka { topic: to, .. }) = (&job.from, &job.to) else {
        bail!("kcat goes from Kafka to Kafka");
    };
    let made = std::process::Command::new("mkfifo").arg(job.folder.join("records")).status()?;
    ensure!(made.success(), "cannot make a named pipe");
    let shared = format!("-q -b {brokers} -K '|'");
    Ok(vec![
        job.spawn("kcat", &format!("-C {shared} -t {from} -o beginning >records")),
        job.spawn("kcat", &format!("-P {shared} -t {to} -X enable.idempotence=true <records")),
    ])
}
