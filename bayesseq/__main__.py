from bayesseq.cli import main

raise SystemExit(main())
