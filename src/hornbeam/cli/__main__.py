from hornbeam.cli import main

raise SystemExit(main())
