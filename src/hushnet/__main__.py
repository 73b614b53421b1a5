from hushnet.cli import main

main()
