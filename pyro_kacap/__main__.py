from pyro_kacap.cli import main

main(prog_name="kacap")
