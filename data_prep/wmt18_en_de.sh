#!/usr/bin/env bash
# WMT18 en-de without ParaCrawl: raw text in OUT/tok, and binarised data in OUT/bin. A rerun resumes.
# Usage: wmt18_en_de.sh OUT [ARCHIVE_OR_FOLDER] [flags of `depthplug corpus`]
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../scripts/environment.sh"
depthplug corpus wmt18_en_de "$@"
