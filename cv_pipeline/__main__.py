import sys

from cv_pipeline.cli import main

if __name__ == "__main__":
    sys.exit(main())
