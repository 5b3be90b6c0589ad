# The tasks of the command line each get a package of their own, under `tasks`.
{}
