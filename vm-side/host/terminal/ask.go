package terminal

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
)

// answers gets each line of stdin. It is read in the background, so that a signal can end a wait.
var answers = sync.OnceValue(func() <-chan string {
	lines := make(chan string)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(os.Stdin); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	return lines
})

// Ask prints a question on stdout, and returns the next line of stdin, trimmed and in
// lower case. At the end of stdin it returns io.EOF.
func Ask(ctx context.Context, question string) (string, error) {
	fmt.Print(question)
	select {
	case line, ok := <-answers():
		if !ok || !Is(os.Stdin) { // nothing has echoed a line break
			fmt.Println()
		}
		if !ok {
			return "", io.EOF
		}
		return strings.ToLower(strings.TrimSpace(line)), nil
	case <-ctx.Done():
		fmt.Println()
		return "", context.Cause(ctx)
	}
}

// HasColour reports whether stdout is a terminal on which the user wants colours.
func HasColour() bool {
	return Is(os.Stdout) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}
