"""What every job stands on and that needs no server: checks of input, clocks, scripts, threads and the renewer."""
