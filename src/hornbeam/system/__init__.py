"""What the interpreter and the operating system provide: processors, memory, threads and late imports."""
