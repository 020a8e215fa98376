package gateway

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
)

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestStalledBodiesLeaveRoomForOthers(t *testing.T) {
	for stalled, sent := range map[int]int64{2: maxBody, 100: 1} {
		synctest.Test(t, func(t *testing.T) {
			memory := newBodyMemory()
			rest, end := io.Pipe()
			defer end.Close()
			for range stalled {
				go (&heldBody{memory: memory}).read(t.Context(), io.MultiReader(io.LimitReader(zeros{}, sent), rest), maxBody) //nolint:errcheck // it stalls
			}
			synctest.Wait()
			if got, err := (&heldBody{memory: memory}).read(t.Context(), strings.NewReader("{}"), maxBody); err != nil || string(got) != "{}" {
				t.Errorf("got %q and %v", got, err)
			}
		})
	}
}

func TestBodiesThatDoNotFitTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bodies, size = 10, 3 * pageSize
		memory := bodyMemory{make(chan struct{}, 5), make(chan struct{}, 1)}
		whole := make(chan *heldBody, bodies)
		for range bodies {
			go func() {
				h := &heldBody{memory: memory}
				if got, err := h.read(t.Context(), io.LimitReader(zeros{}, size), size); err != nil || len(got) != size {
					t.Errorf("got %d bytes and %v", len(got), err)
				}
				whole <- h
			}()
		}
		for range bodies {
			synctest.Wait()
			if len(whole) == 0 || len(whole) > 2 {
				t.Fatalf("%d bodies are in memory", len(whole))
			}
			(<-whole).release()
		}
	})
}
