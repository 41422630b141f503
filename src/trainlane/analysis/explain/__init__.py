"""Why a job is slower than its baseline, and where its numbers part."""
