// /work hashes on a pool of goroutines, and /proxy?PORT waits on an upstream. With an argument, a goroutine spins too.
package main

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
)

func hash() {
	sha256.Sum256(make([]byte, 1<<19))
}

func main() {
	jobs := make(chan chan bool)
	for i := 0; i < 2; i++ {
		go func() {
			runtime.LockOSThread()
			for done := range jobs {
				hash()
				done <- true
			}
		}()
	}
	if len(os.Args) > 1 {
		go func() {
			for {
				hash()
			}
		}()
	}
	http.HandleFunc("/work", func(w http.ResponseWriter, r *http.Request) {
		done := make(chan bool)
		jobs <- done
		<-done
	})
	http.HandleFunc("/proxy", func(w http.ResponseWriter, r *http.Request) {
		upstream, _ := net.Dial("tcp", "127.0.0.1:"+r.URL.RawQuery)
		defer upstream.Close()
		upstream.Write([]byte("sleep 600"))
		upstream.Read(make([]byte, 64))
	})
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	http.Serve(listener, nil)
}
