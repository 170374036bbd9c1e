from devexplorer.cli import main

raise SystemExit(main())
