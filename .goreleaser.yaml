version: 2
project_name: shaper

builds:
  - main: ./cmd/shaper
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    tags: [grpcnotrace]
    ldflags: ["-s -w -X main.release={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    targets:
      - linux_amd64
      - linux_arm64
      - darwin_amd64
      - darwin_arm64
      - windows_amd64

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [README.md, CHANGELOG.md, configs, docs, deploy/helm, deploy/monitoring]

checksum:
  name_template: checksums.txt

release:
  draft: true
  prerelease: auto
