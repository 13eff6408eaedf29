import sys

from qa_node.cli import main

sys.exit(main())
