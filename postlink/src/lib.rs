//! Rewrites the linked module so that Envoy compiles it in half the time.
//!
//! At each start, Envoy has V8 optimise every function. With no profile to go by, V8 inlines direct calls until each
//! function is about three times its size. That gains little, since LLVM has inlined what is worth it. V8 does not
//! inline a call through the function table, so this turns direct calls into those.

use std::borrow::Cow;
use std::error::Error;

use wasm_encoder::reencode::{self, Reencode};
use wasm_encoder::{CodeSection, ConstExpr, ElementSection, Elements, Instruction, Module, TableType};
use wasmparser::{ElementSectionReader, FunctionBody, Operator, Parser, Payload, TypeRef};

type Reencoded<T> = Result<T, reencode::Error>;

pub fn rewrite(module: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut rewritten = Module::new();
    Rewriter::of(module)?.parse_core_module(&mut rewritten, Parser::new(0), module)?;
    Ok(rewritten.finish())
}

#[derive(Default)]
struct Rewriter {
    /// Imported functions have the lowest numbers, and are left alone.
    imported: u32,
    /// The type of each of the module's own functions.
    types: Vec<u32>,
    /// The linker's entries in the table, after which those functions go.
    first_slot: u32,
}

impl Rewriter {
    fn of(module: &[u8]) -> Result<Rewriter, Box<dyn Error>> {
        let mut it = Rewriter::default();
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::ImportSection(imports) => {
                    let functions = imports.into_imports().flatten().filter(|it| matches!(it.ty, TypeRef::Func(_)));
                    it.imported = functions.count().try_into()?;
                }
                Payload::FunctionSection(types) => it.types = types.into_iter().collect::<Result<_, _>>()?,
                Payload::TableSection(tables) => {
                    it.first_slot =
                        tables.into_iter().next().ok_or("the module has no table")??.ty.initial.try_into()?;
                }
                _ => {}
            }
        }
        Ok(it)
    }
}

impl Reencode for Rewriter {
    type Error = std::convert::Infallible;

    fn table_type(&mut self, table: wasmparser::TableType) -> Reencoded<TableType> {
        let size = table.initial + self.types.len() as u64;
        Ok(TableType { minimum: size, maximum: Some(size), ..reencode::utils::table_type(self, table)? })
    }

    fn parse_element_section(&mut self, elements: &mut ElementSection, section: ElementSectionReader) -> Reencoded<()> {
        reencode::utils::parse_element_section(self, elements, section)?;
        let functions = Cow::from_iter((self.imported..).take(self.types.len()));
        elements.active(None, &ConstExpr::i32_const(self.first_slot.cast_signed()), Elements::Functions(functions));
        Ok(())
    }

    fn parse_function_body(&mut self, code: &mut CodeSection, body: FunctionBody) -> Reencoded<()> {
        let mut function = self.new_function_with_parsed_locals(&body)?;
        for operator in body.get_operators_reader()? {
            match operator? {
                Operator::Call { function_index } if function_index >= self.imported => {
                    let own = function_index - self.imported;
                    function.instruction(&Instruction::I32Const((self.first_slot + own).cast_signed()));
                    function.instruction(&Instruction::CallIndirect {
                        type_index: self.types[own as usize],
                        table_index: 0,
                    })
                }
                other => function.instruction(&self.instruction(other)?),
            };
        }
        code.function(&function);
        Ok(())
    }
}
