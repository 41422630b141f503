from trainlane.cli.staging_command import staging_command

command = staging_command(
    "datasets",
    """Copy a dataset into a folder, verified. Run it again to resume or to update.

    SOURCE is an oss:// or s3:// prefix, modelscope://OWNER/NAME, hf://OWNER/NAME, one or more https://
    URLs, git+URL@REF or a ./folder.
    """,
)
