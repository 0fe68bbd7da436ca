from purejaxppo.cli.main import console

console()
