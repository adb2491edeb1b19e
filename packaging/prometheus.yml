# Scrapes `heaptap serve` on this machine. No probes are attached for it.
# /metrics needs no token, even under --token-file.
scrape_configs:
  - job_name: heaptap
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:9779"]
