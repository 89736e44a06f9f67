from sandtrail.cli.main import main

main()
