import sys

from gluon_mp.cli import main

if __name__ == "__main__":
    sys.exit(main())
