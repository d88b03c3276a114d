symheap_add_program(hello PLATFORM c SOURCES hello.c)
symheap_add_test(hello PES 4 MATCH
  "^PE 0 of 4 heard from PE 3$" "^PE 1 of 4 heard from PE 0$"
  "^PE 2 of 4 heard from PE 1$" "^PE 3 of 4 heard from PE 2$")
symheap_add_test(hello.alone PROGRAM hello PES 1 LAUNCHER none MATCH "^PE 0 of 1 heard from PE 0$")

symheap_add_program(histogram PLATFORM c SOURCES histogram.c)
symheap_add_test(histogram PES 4 MATCH "^40000 samples in 16 bins: correct$")

symheap_add_program(tree_broadcast PLATFORM c SOURCES tree_broadcast.c)
symheap_add_test(tree_broadcast PES 7 MATCH "^7 PEs have the data: correct$" REJECT "^symheap:")

# unit-tests/profile checks what a profile says of it.
symheap_add_program(lopsided PLATFORM c SOURCES lopsided.c FLAGS -g)
