"""upload.py FOLDER BUCKET/FOLDER: copies files to the server that the AWS_* variables name."""

import os
import sys

from pyarrow import fs


def main() -> None:
    bucket = fs.S3FileSystem(
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        region=os.environ["AWS_REGION"],
    )
    fs.copy_files(sys.argv[1], sys.argv[2], destination_filesystem=bucket)


if __name__ == "__main__":
    main()
