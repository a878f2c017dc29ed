#!/usr/bin/env bash
# WMT14 en-fr: tokenised text in OUT/tok, and binarised data in OUT/bin. A rerun resumes.
# Usage: wmt14_en_fr.sh OUT [ARCHIVE_OR_FOLDER] [flags of `depthplug corpus`]
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../scripts/environment.sh"
depthplug corpus wmt14_en_fr "$@"
