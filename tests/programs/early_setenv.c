/* As a library it sets a variable before main(); as a program it prints its environment. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef LIBRARY
int main(void)
{
	for (char **entry = environ; *entry; entry++)
		puts(*entry);
}
#else
__attribute__((constructor)) static void set_variable(void)
{
	setenv("EARLY", "1", 1);
}
#endif
