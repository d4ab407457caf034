/* The start of every C library's source. */

#define ALIAS(name, target) extern __typeof__(target) name __attribute__((alias(#target)))

/* A hot entry is bound at load time and reached by one jump. The others are bound on first use. */
#if __has_attribute(noplt)
#define HOT __attribute__((noplt))
#else
#define HOT
#endif

