from trainlane.cli.staging_command import staging_command

command = staging_command(
    "models",
    """Download a model into a folder, verified. Run it again to resume or to update.

    SOURCE is modelscope://OWNER/NAME, hf://OWNER/NAME, an oss:// or s3:// prefix, one or more https://
    URLs, git+URL@REF or a ./folder.
    """,
)
