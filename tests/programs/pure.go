// A program with no C allocator, though it has functions named like one.
package main

import (
	"fmt"
	"io"
	"os"
)

//go:noinline
func malloc(size int) []byte { return make([]byte, size) }

//go:noinline
func free(block []byte) { fmt.Println(len(block)) }

func main() {
	free(malloc(13))
	io.Copy(io.Discard, os.Stdin)
}
