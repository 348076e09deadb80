// The query says what to do: /?burn=5&sleep=40, in milliseconds.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"
)

var block [4096]byte

func hash(count int) {
	for ; count > 0; count-- {
		sha256.Sum256(block[:])
	}
}

func main() {
	busy := flag.Int("busy", 0, "goroutines that never rest")
	keys := flag.String("tls", "", "the directory of cert.pem and key.pem")
	flag.Parse()
	began := time.Now()
	hash(5000)
	perMillisecond := int(5000 * time.Millisecond / time.Since(began))
	for i := 0; i < *busy; i++ {
		go hash(1 << 60)
	}
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	server := http.Server{Handler: http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		burn, _ := strconv.Atoi(request.FormValue("burn"))
		sleep, _ := strconv.Atoi(request.FormValue("sleep"))
		hash(burn * perMillisecond)
		time.Sleep(time.Duration(sleep) * time.Millisecond)
		response.Write([]byte("done"))
	})}
	if *keys != "" {
		server.IdleTimeout = time.Second
		server.ServeTLS(listener, *keys+"/cert.pem", *keys+"/key.pem")
	}
	server.Serve(listener)
}
