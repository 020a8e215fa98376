package provider

import (
	"errors"
	"strings"
	"sync"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/plaintext"
)

const (
	// MaxKey is the most that is read of a key.
	MaxKey = 8 << 10
	// KeyTimeout leaves time to unlock a password manager.
	KeyTimeout = 2 * time.Minute
	// A guest can have a key refused at will. So the pause between two runs of a command doubles from the least to the most.
	leastPause, mostPause = time.Second, 10 * time.Minute
)

// CheckKey refuses what cannot be a key.
func CheckKey(key string) error {
	if strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }) {
		return errors.New("the key holds spaces, quotes or several lines: give the key alone")
	}
	return nil
}

// KeyCommands returns a function that gives an API's key: the first line that its key_command prints through run.
// onFailure gets the reason for a failure, for the log, and then its details, which may hold a secret. The function's own error has neither.
func KeyCommands(apis map[string]config.API, run func(argv []string) ([]byte, error), onFailure func(reason error, details string)) func(api, rejected string) (string, error) {
	commands := map[string]*keyCommand{}
	for name, api := range apis {
		commands[name] = &keyCommand{argv: api.KeyCommand, run: run, onFailure: onFailure}
	}
	return func(untrustedAPI, rejected string) (string, error) {
		if len(apis[untrustedAPI].KeyCommand) == 0 {
			return "", errors.New("that API has no key_command")
		}
		return commands[untrustedAPI].get(rejected)
	}
}

type keyCommand struct {
	argv      []string
	run       func(argv []string) ([]byte, error)
	onFailure func(reason error, details string)

	mu    sync.Mutex
	key   string
	ran   time.Time
	pause time.Duration
}

// get runs the command if there is no key but the rejected one, and the command has not run too recently.
func (c *keyCommand) get(rejected string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if (c.key == "" || c.key == rejected) && time.Since(c.ran) >= c.pause {
		c.pause = min(max(2*c.pause, leastPause), mostPause)
		if time.Since(c.ran) > 2*mostPause {
			c.pause = leastPause
		}
		output, err := c.run(c.argv)
		line, _, _ := strings.Cut(strings.TrimSpace(plaintext.Clean(output)), "\n")
		line = strings.TrimSpace(line)
		if err == nil && line == "" {
			err = errors.New("it printed nothing")
		}
		c.ran = time.Now()
		if err == nil {
			err = CheckKey(line)
		}
		if err != nil {
			reason, details, _ := strings.Cut(err.Error(), "\n")
			c.onFailure(errors.New("key_command failed: "+reason), details)
		} else {
			c.key = line
		}
	}
	if c.key == "" {
		return "", errors.New("the API's key_command has given no key")
	}
	return c.key, nil
}
