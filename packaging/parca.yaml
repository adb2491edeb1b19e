# Has Parca scrape `heaptap serve --token-file /etc/heaptap/token` on this machine.
object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data
scrape_configs:
  - job_name: heaptap
    authorization:
      credentials_file: /etc/heaptap/token
    static_configs:
      - targets: ["127.0.0.1:9779"]
    # Optional: heaptap has only a memory profile, and answers 404 for these.
    profiling_config:
      pprof_config:
        block: {enabled: false}
        goroutine: {enabled: false}
        mutex: {enabled: false}
        process_cpu: {enabled: false}
