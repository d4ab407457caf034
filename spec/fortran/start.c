/* The start of each Fortran library's source. Fortran passes every argument by reference, and after them all the
 * length of each string. An optional argument that is absent is a null pointer. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INT(argument) (*(int *)(argument))
#define LONG(argument) (*(long *)(argument))
#define HANDLE(argument) (*(unsigned *)(argument))

/* For a helper with hundreds of callers. */
#define SHARED static __attribute__((noinline))

