#!/usr/bin/env bash
# IWSLT14 de-en: tokenised text in OUT/tok, and binarised data in OUT/bin. A rerun resumes.
# Usage: iwslt14.sh OUT [ARCHIVE_OR_FOLDER] [flags of `depthplug corpus`]
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/../scripts/environment.sh"
depthplug corpus iwslt14 "$@"
