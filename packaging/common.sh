# shellcheck shell=bash
# What building packages and building the image share.
# VERSION, ARCHES and DIST override the version, the architectures and the output folder.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
umask 022

# version is the tag on this commit. Between tags it sorts after the last one, by date.
version() {
	local tag
	tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null) || tag=v0.0.0
	if git describe --tags --exact-match --match 'v[0-9]*' &>/dev/null || ! git rev-parse HEAD &>/dev/null; then
		echo "${tag#v}"
	else
		TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format="${tag#v}+git%cd.%h"
	fi
}

build() { go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o "$1" ./cmd/xdplimit; }

dist=${DIST:-dist}
VERSION=${VERSION:-$(version | tr - '~')} # so that 1.0.0-rc1 sorts before 1.0.0
STAGE=$(mktemp -d)
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export VERSION STAGE SOURCE_DATE_EPOCH CGO_ENABLED=0
trap 'rm -rf "$STAGE"' EXIT
mkdir -p "$dist"
