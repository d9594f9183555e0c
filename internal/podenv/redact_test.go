package podenv

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestRedactHidesOldAndQuotedValues(t *testing.T) {
	var p Pod
	holding := func(value string) *v1.Secret { return &v1.Secret{Data: map[string][]byte{"key": []byte(value)}} }
	p.remember(holding(`fir"st`))
	for i := range 2 * maxRemembered {
		p.remember(holding(fmt.Sprintf("version-%03d", i)))
	}
	got := p.Redact(fmt.Sprintf(`refused fir"st, %q and version-127, not abc`, `fir"st`))
	if want := `refused [secret], "[secret]" and [secret], not abc`; got != want || len(p.given) != maxRemembered {
		t.Errorf("got %q with %d versions, want %q", got, len(p.given), want)
	}
}
