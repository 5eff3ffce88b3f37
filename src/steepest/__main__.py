from steepest.cli.main import main

main()
