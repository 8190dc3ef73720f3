# packaging/build sets the variables.
name: xdplimit
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
section: net
license: MIT
maintainer: The xdplimit authors
umask: 0o022
description: |-
  Rate limiter that drops flood traffic in the network driver
  xdplimit limits incoming packets and bytes per source, subnet, rule and host
  with XDP, and keeps known clients and the operator connected through a flood
  of forged sources. It needs Linux 6.1 or later.
# To verify the servers that lists are fetched from.
recommends: [ca-certificates]

contents:
  - {src: "${STAGE}/xdplimit", dst: /usr/bin/xdplimit, expand: true}
  - {src: packaging/xdplimit.service, dst: /usr/lib/systemd/system/xdplimit.service}
  - {type: dir, dst: /etc/xdplimit}
  # It may come to hold the password of a Redis.
  - {src: packaging/agent.env, dst: /etc/xdplimit/agent.env, type: config|noreplace, file_info: {mode: 0o600}}
  - {src: packaging/fail2ban.conf, dst: /etc/fail2ban/action.d/xdplimit.conf, type: config|noreplace}

  - {src: packaging/policy.yaml, dst: /usr/share/xdplimit/policy.yaml}
  - {src: examples, dst: /usr/share/xdplimit/examples, type: tree}
  - {src: packaging/monitoring/alerts.yaml, dst: /usr/share/xdplimit/monitoring/alerts.yaml}
  - {src: packaging/monitoring/dashboard.json, dst: /usr/share/xdplimit/monitoring/dashboard.json}

  - {src: "${STAGE}/man/*", dst: /usr/share/man/man8/, expand: true}
  - {src: README.md, dst: /usr/share/doc/xdplimit/README.md}
  - {src: docs, dst: /usr/share/doc/xdplimit/docs, type: tree}
  - {src: LICENSE, dst: /usr/share/doc/xdplimit/copyright, packager: deb}
  - {src: LICENSE, dst: /usr/share/licenses/xdplimit/LICENSE, type: license, packager: rpm}

  - {src: "${STAGE}/completion.bash", dst: /usr/share/bash-completion/completions/xdplimit, expand: true}
  - {src: "${STAGE}/completion.fish", dst: /usr/share/fish/vendor_completions.d/xdplimit.fish, expand: true}
  - {src: "${STAGE}/completion.zsh", dst: /usr/share/zsh/vendor-completions/_xdplimit, expand: true, packager: deb}
  - {src: "${STAGE}/completion.zsh", dst: /usr/share/zsh/site-functions/_xdplimit, expand: true, packager: rpm}

scripts:
  postinstall: packaging/scripts/postinstall
  preremove: packaging/scripts/preremove
  postremove: packaging/scripts/postremove
