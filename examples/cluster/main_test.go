package main

func Example() {
	main()
	// Output:
	// all three run:    leader 1, ISR [1 2 3], high watermark 100
	// broker 1 is gone: leader 2, ISR [2 3], high watermark 200
	// broker 1 is back: leader 2, ISR [2 1 3], high watermark 300
}
