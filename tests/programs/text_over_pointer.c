/* Keeps a text that was written over a pointer, and whose last word is again a block's address. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LETTERS 50
#define LOW_BYTES_SPAN (1 << 24) /* of the three bytes that the text overwrites */

char *large;
void *text;

int main(void)
{
	char **words = calloc(1, 56);

	large = malloc(3 * LOW_BYTES_SPAN);
	words[LETTERS / sizeof(*words)] = large + LOW_BYTES_SPAN;
	text = memset(words, 'u', LETTERS);
	((char *)text)[LETTERS] = '\0';
	puts("ready");
	fflush(stdout);
	return getchar();
}
