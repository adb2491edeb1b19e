// Holds 32 MiB in Go's own heap, prints "ready", and waits for input.
package main

import (
	"bytes"
	"os"
)

var kept = bytes.Repeat([]byte{1}, 32<<20)

func main() {
	os.Stdout.WriteString("ready\n")
	os.Stdin.Read(kept)
}
