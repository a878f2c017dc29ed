#!/usr/bin/env bash
# WMT16 en-de: tokenised text in OUT/tok, and binarised data in OUT/bin. A rerun resumes.
# Usage: wmt16_en_de.sh OUT [ARCHIVE_OR_FOLDER] [flags of `depthplug corpus`]
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../scripts/environment.sh"
depthplug corpus wmt16_en_de "$@"
